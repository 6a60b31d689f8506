"""Stands in for `numba.cuda.tests.support`, which imports numba-cuda's compiler."""

import contextlib
import io
import sys
import unittest
import warnings
from unittest import mock

from ferrule.cuda import config

linux_only = unittest.skipUnless(sys.platform == "linux", "needs Linux")
windows_only = unittest.skipUnless(sys.platform == "win32", "needs Windows")


def captured_stdout():
    return contextlib.redirect_stdout(io.StringIO())


def override_config(name, value):
    return mock.patch.object(config, name, value)


class CheckWarningsMixin:
    @contextlib.contextmanager
    def check_warnings(self, messages, category=RuntimeWarning):
        """Asserts that the block gives each message once, as a warning of that category."""
        with warnings.catch_warnings(record=True, action="always") as given:
            yield
        for message in messages:
            categories = [each.category for each in given if message in str(each.message)]
            self.assertEqual(categories, [category], message)
