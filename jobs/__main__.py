"""`earwitness NAME ...` runs `jobs/NAME.py ...`."""

import importlib
import pkgutil
import sys

import jobs
from jobs.cli import launch, outlive_readers

_PLUMBING = {"__main__", "cli", "config_files", "paths"}


def main() -> None:
    outlive_readers()
    names = [module.name for module in pkgutil.iter_modules(jobs.__path__) if module.name not in _PLUMBING]
    name, *arguments = sys.argv[1:] or ["--help"]
    if name not in names:
        about = {job: (importlib.import_module(f"jobs.{job}").__doc__ or "").partition("\n")[0] for job in names}
        usage = "\n".join(["usage: earwitness JOB [--help]\n", *(f"  {job:<20}{about[job]}" for job in names)])
        if name not in ("-h", "--help"):
            sys.exit(f"There is no job {name!r}.\n{usage}")
        print(usage)
        return
    sys.argv[0] = f"earwitness {name}"
    launch(importlib.import_module(f"jobs.{name}").main, arguments)


if __name__ == "__main__":
    main()
