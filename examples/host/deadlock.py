"""The `sync` manager: two threads acquire two locks in opposite orders, and an exception breaks the deadlock."""

import threading

import domicile
from domicile.managers.sync import DeadlockDetector


class Host:
    sync = DeadlockDetector()


def acquire_both_locks(outer: object, inner: object) -> None:
    Monitor.Enter(outer)
    barrier.wait()
    try:
        Monitor.Enter(inner)
        Monitor.Exit(inner)
    except domicile.ManagedError as error:
        print(error)
    finally:
        Monitor.Exit(outer)


with domicile.Domain(host=Host) as domain:
    Monitor, barrier = domain.type("System.Threading.Monitor"), threading.Barrier(2)
    text, version = domain.type("System.Text.StringBuilder")(), domain.type("System.Version")()
    second_thread = threading.Thread(target=acquire_both_locks, args=(text, version))
    second_thread.start()
    acquire_both_locks(version, text)
    second_thread.join()
