"""The `thread_pool` manager: .NET's work items run on the host's own executor."""

import threading
from concurrent.futures import ThreadPoolExecutor

import domicile


class Host:
    thread_pool = ThreadPoolExecutor(2, thread_name_prefix="shared")


def run_work_item(state: object) -> None:
    print("running on", threading.current_thread().name.partition("_")[0])
    done.set()


done = threading.Event()
with Host.thread_pool, domicile.Domain(host=Host) as domain:
    domain.type("System.Threading.ThreadPool").QueueUserWorkItem(run_work_item)
    done.wait()
