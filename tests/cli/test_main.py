import re
import shlex

import click
import pytest

from clmap.cli.commands import group as top
from clmap.training.table import write_table
from tests.training.test_table import TABLE


def commands(group=top, words=("clmap",)):
    yield words, group
    if isinstance(group, click.Group):
        context = click.Context(group)
        for name in group.list_commands(context):
            yield from commands(group.get_command(context, name), (*words, name))


COMMANDS = dict(commands())


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_every_command_has_an_example_whose_flags_exist(words):
    examples = [
        shlex.split(line, comments=True) for line in re.findall(r"(?m)^ +clmap .*", COMMANDS[words].help)
    ]
    assert any(tuple(example[: len(words)]) == words for example in examples)
    for example in examples:
        command = COMMANDS.get(tuple(example[:3])) or COMMANDS[tuple(example[:2])]
        known = {"--", *(flag for option in command.params for flag in option.opts)}
        assert {word for word in example if word.startswith("--")} <= known


def test_a_mistyped_command_gets_a_suggestion(clmap_cli):
    done = clmap_cli("trian", "board.csv")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "Did you mean 'train'?" in done.stderr


def test_the_version_prints_with_or_without_an_install(clmap_cli):
    done = clmap_cli("--version")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("clmap, ")


@pytest.mark.parametrize(
    "words", [("train", "{table}", "--out"), ("calibrate", "{table}", "--platform", "odroid-xu3", "--out")]
)
def test_an_output_that_cannot_be_written_is_refused_before_the_work(clmap_cli, tmp_path, words):
    table = tmp_path / "table.csv"
    write_table(table, TABLE)
    done = clmap_cli(*(word.format(table=table) for word in words), table / "out")
    assert done.returncode == 2
    assert done.stderr == f"clmap: {table}/out: cannot be written, as {table} is not a writable folder.\n"
