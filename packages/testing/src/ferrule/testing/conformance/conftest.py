import pytest


@pytest.fixture(autouse=True)
def context(cuda_context):
    return cuda_context


@pytest.fixture
def stream(context):
    """A stream that nothing else waits for, unless it is told to."""
    stream = context.create_stream(non_blocking=True)
    yield stream
    stream.close()
