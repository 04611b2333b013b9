"""Lets ``python -m harness_factory.cli`` run the ``lob-gym`` command."""

from harness_factory.cli import main

if __name__ == "__main__":
    main()
