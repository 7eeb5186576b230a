"""Adapter between the `io` manager and `corelib/threading/thread_pool.py`, which queues completions as work items."""

from domicile.host.adapters import BaseAdapter, handles_callback
from domicile.host.adapters.scheduling import WorkItem
from domicile.managers.io import IoManager
from domicile.native import manager_abi
from domicile.native.host_abi import Callback


class IoAdapter(BaseAdapter[IoManager]):
    def on_corelib_started(self) -> None:
        if not self.members:
            return
        self._run_item = self.exports.bind_function(manager_abi.run_work_item)
        self.exports.view_state(manager_abi.ThreadPoolHooks).intercept_item = self.exports.get_address(
            manager_abi.offer_completion
        )

    @handles_callback(Callback.IO_COMPLETION)
    def on_completion(self, source: int, item: int) -> bool:
        source_name = manager_abi.CompletionSource(source).name.lower()
        work_item = WorkItem(self.context, lambda: self._run_item(item))
        return work_item.try_submit(lambda complete: self.members["dispatch"](source_name, complete))
