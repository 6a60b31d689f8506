"""What every binding must pass: `FERRULE_BINDING=name pytest --pyargs ferrule.testing.conformance`.

The suite needs only the standard library and pytest.
"""
