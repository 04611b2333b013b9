"""A campaign's ledger as TensorBoard logs."""

import dataclasses
import html
import shutil

from tensorboardX import SummaryWriter

from harness_factory.campaign.folder import Campaign
from harness_factory.campaign.records import Status


def write_tensorboard(campaign: Campaign) -> None:
    """The logs are derived from the ledger, so a resumed campaign writes them afresh."""
    folder, result = campaign.folder.tensorboard, campaign.finished()
    shutil.rmtree(folder, ignore_errors=True)
    split = "episode" if result.classic else "validation"
    with SummaryWriter(str(folder)) as writer:
        best = None
        for record in campaign.lineage:
            if record.status == Status.PROMOTED:
                best = record.score
                writer.add_text("harness", f"<pre>{html.escape(record.text or '')}</pre>", record.generation)
            figures = dataclasses.asdict(record.score.risk) if record.score else {}
            if best and not result.classic:
                figures["best_cost"] = best.cost
            for name, value in figures.items():
                if value is not None:
                    writer.add_scalar(f"{split}/{name}", value, record.generation)
        for name in ("evolved_bps", "start_bps", "best_static_bps"):
            if (value := getattr(result.test, name)) is not None:
                writer.add_scalar(f"test/{name}", value, len(campaign.lineage) - 1)
