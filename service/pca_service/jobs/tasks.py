"""What runs on a Dask cluster's workers, around a job's own steps."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from pca_core import PcaError
from pca_core.interruption import on_checkpoint
from pca_core.row_blocks import RowBlock
from pca_core.sparse import stack_rows
from pca_service.errors import ServiceError
from pca_service.jobs.executors import ReadPart
from pca_service.jobs.parts import Part

T = TypeVar("T")


def itself(value: T) -> T:
    return value


def attempt(step: Callable[..., object], *inputs: object) -> object:
    """A refusal travels as a value: raised, it would put the cells that it quotes in the cluster's logs."""
    on_checkpoint.set(_stop_if_cancelled)
    try:
        return first_error(inputs) or step(*inputs)
    except (ServiceError, PcaError) as refusal:
        return refusal


def _stop_if_cancelled() -> None:
    """Dask only notes that a running task is no longer wanted, and would let it wait out a store's outage."""
    import distributed

    worker = distributed.get_worker()
    if worker.state.tasks[worker.get_current_task()].state == "cancelled":
        raise distributed.Reschedule  # which runs it again only if it is wanted again


def is_running(keys: set[str], dask_worker: Any) -> bool:
    return any(task.key in keys for task in dask_worker.state.executing)


def first_error(values: Iterable[object]) -> Exception | None:
    return next((value for value in values if isinstance(value, Exception)), None)


def as_block(read: ReadPart, part: Part, bounds: bool) -> RowBlock:
    return RowBlock(stack_rows(list(read(part))), bounds=bounds)
