"""`jobpool completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands in a shell.

    \b
    In ~/.bashrc:  eval "$(jobpool completion bash)"
    In ~/.zshrc:   eval "$(jobpool completion zsh)"
    For fish:      jobpool completion fish > ~/.config/fish/completions/jobpool.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "jobpool", "_JOBPOOL_COMPLETE").source())
