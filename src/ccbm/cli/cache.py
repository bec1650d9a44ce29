"""`cc cache`: precompute embeddings and activations."""

from dataclasses import asdict

from ccbm.cli import flags
from ccbm.cli.base import Invocation, Panel, command, make_group
from ccbm.cli.console import Result, count

app = make_group("cache", "Precompute embeddings and activations.", Panel.LEARN, "cc cache build")


@command(app, "build", "cc cache build --cluster tcp://127.0.0.1:8786")
def build(
    invocation: Invocation, task: flags.TaskOrAll = None, strict: flags.Strict = False, cluster: flags.Cluster = None
) -> Result:
    """Embed images and concepts."""
    summary = invocation.open_project().build_cache(task, strict=strict, cluster=cluster)
    text = (
        f"{count(summary.images, 'image')}: {summary.encoded} encoded, {summary.imported} imported, "
        f"{summary.cached} already cached; {len(summary.skipped)} skipped.\n"
        f"Activations for {count(summary.concepts, 'concept')}; {count(summary.phrases_encoded, 'phrase')} encoded."
    )
    return Result(asdict(summary), text)
