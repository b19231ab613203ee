"""`clmap restore`."""

import click

from clmap.core.errors import ClmapError

# Long enough for the keeper of a run that has just died to finish.
_WAIT_S = 2.0


@click.command()
def command() -> None:
    """Put back the settings that a killed run left.

    The keeper does this by itself, unless it was killed too. Settings that a live run holds are left
    alone.

    \b
    Example:
      clmap restore
    """
    from clmap.core.files import state_dir
    from clmap.hardware.linux.sysfs import sysfs_root
    from clmap.keeper.custody import Custody
    from clmap.keeper.locks import BusyError
    from clmap.keeper.restore_record import SCOPES

    root = sysfs_root()
    custody, lines, errors = Custody(root, state_dir()), [], []
    for scope in (scope for scope, folder in SCOPES.items() if (root / folder).is_dir()):
        try:
            lines += [f"{root / name}: {text.strip()}" for name, text in custody.take(scope, _WAIT_S).items()]
            if refusal := custody.give_back(scope):
                raise refusal
        except BusyError:
            lines.append(
                f"A running clmap process holds the {scope.replace('-', ' ')}, and puts them back as it ends."
            )
        except ClmapError as error:
            errors.append(error)
    if lines or not errors:
        click.echo("\n".join(lines) or "Nothing to restore.")
    if errors:
        raise errors[0]
