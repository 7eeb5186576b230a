"""The `failures` manager: a call that exceeds its timeout gets two extensions, and is then aborted."""

import domicile
from domicile.managers.failures import Action, Failure


class TimeoutExtender:
    timeout = 0.1
    extensions = 2

    def action_for(self, failure, description):
        if failure is Failure.TIMEOUT and self.extensions:
            self.extensions -= 1
            print("more time")
            return Action.IGNORE
        return None


class Host:
    failures = TimeoutExtender()


with domicile.Domain(host=Host) as domain:
    try:
        domain.type("System.Threading.Thread").Sleep(60_000)
    except domicile.Timeout as error:
        print("Timeout:", error)
    print(domain.type("System.Math").Abs(-42))
