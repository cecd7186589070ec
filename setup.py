"""pyproject.toml describes the build. This file only adapts it to free-threaded Python.

That Python has no stable ABI, so the extensions are built for its own version. They do not claim to
be safe without the GIL, so Python turns the GIL on when it imports them.
"""

import sysconfig

from setuptools import Distribution, setup


class WithoutStableAbi(Distribution):
    def parse_config_files(self, *arguments: object, **options: object) -> None:
        super().parse_config_files(*arguments, **options)
        del self.command_options["bdist_wheel"]["py_limited_api"]
        for extension in self.ext_modules:
            extension.py_limited_api = False
            extension.extra_compile_args.append("-UPy_LIMITED_API")


setup(distclass=WithoutStableAbi if sysconfig.get_config_var("Py_GIL_DISABLED") else Distribution)
