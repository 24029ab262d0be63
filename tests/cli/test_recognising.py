import re

import pytest

from tests.importers.test_recognising import FILES

COMMANDS = ["run file", "inspect file", "verify file", "bench file", "profile file"]
COMMANDS += ["compile file -o out.lanewise", "export file --target avx2 -o out"]


@pytest.mark.parametrize("kind", ["padded bundle", "pointer", "ort", "nchwc"])
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_says_what_the_file_is(cli, tmp_path, command, kind):
    data, message = FILES[kind]
    (tmp_path / "file").write_bytes(data)
    outcome = cli(*command.split(), *["file"] * command.startswith("run"))
    assert re.search(message, " ".join((outcome.out + outcome.err).split())), outcome
