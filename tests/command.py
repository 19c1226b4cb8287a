"""The command line, run in this process."""

import json

from click.testing import CliRunner

from streamcm.cli.main import main


def run(line, stdin=None):
    return CliRunner().invoke(main, line.split(), stdin, catch_exceptions=False)


def as_json(line, stdin=None):
    done = run(f"{line} --format json", stdin)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)
