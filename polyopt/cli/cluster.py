"""Where a command's work runs: in this process, in several, or on a Dask cluster.

The commands search inside `using_workers`, which sets joblib's backend.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from polyopt._runtime import validation
from polyopt.errors import InputError

_CONNECT_SECONDS = 10


@contextmanager
def using_workers(workers: int, scheduler: str | None) -> Iterator[None]:
    if validation.as_count(workers, "--workers") == 1 and scheduler is None:
        yield
        return
    from joblib import parallel_config

    if scheduler is None:
        with parallel_config(n_jobs=workers):
            yield
        return
    if workers > 1:
        raise InputError("--scheduler uses all of the cluster's workers. Leave out --workers.")
    try:
        from distributed import Client

        client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except ImportError as error:
        raise InputError("--scheduler needs Dask. In polyopt's folder, run: pip install '.[dask]'") from error
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check the address, or leave out --scheduler."
        ) from error
    with client:
        if not client.nthreads():
            raise InputError(f"The scheduler at {scheduler} has no workers. Start one with: dask worker {scheduler}")
        with parallel_config(backend="dask", client=client):
            yield
