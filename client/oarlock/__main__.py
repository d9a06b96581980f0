"""Where the `oarlock` command starts. It imports nothing slow until Ctrl-C can be caught."""

import sys


def _main() -> None:
    try:
        from oarlock._cli import main
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        sys.exit(130)
    main(prog_name="oarlock")


if __name__ == "__main__":
    _main()
