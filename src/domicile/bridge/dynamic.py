"""Exposes the dynamic members of a `DynamicObject` or `ExpandoObject` as attributes.

Declared members take precedence.
"""

from typing import Any

lazy from domicile.bridge.protocols import DynamicContext


def _create_member_binder(bridge: DynamicContext, kind: str, name: str) -> Any:
    """Return a `{kind}MemberBinder` for `name`.

    Dynamic objects read only its name, so no abstract method is overridden.
    """

    def define_class() -> Any:
        base = bridge.find_class(f"System.Dynamic.{kind}MemberBinder")
        return type(base)(f"{kind}Member", (base,), {"__namespace__": "Domicile"})

    return bridge.peers.get_internal_class(("binder", kind), define_class)(name, False)


def build_dynamic_methods(bridge: DynamicContext, *, is_expando: bool) -> dict[str, Any]:
    def is_declared(self: Any, name: str) -> bool:
        return name.startswith(("__", "_clr_")) or hasattr(type(self), name)

    def get_member(self: Any, name: str) -> Any:
        if not is_declared(self, name):
            has_member, value = (
                self.TryGetValue(name) if is_expando else self.TryGetMember(_create_member_binder(bridge, "Get", name))
            )
            if has_member:
                return value
        raise AttributeError(f"{type(self).__name__} has no member {name!r}")

    def set_member(self: Any, name: str, value: Any) -> None:
        if is_expando and not is_declared(self, name):
            self[name] = value
        elif is_declared(self, name) or not self.TrySetMember(_create_member_binder(bridge, "Set", name), value):
            bridge.native_types.object_wrapper.__setattr__(self, name, value)  # type: ignore[call-arg]

    def delete_member(self: Any, name: str) -> None:
        if is_declared(self, name) or not (
            self.Remove(name) if is_expando else self.TryDeleteMember(_create_member_binder(bridge, "Delete", name))
        ):
            bridge.native_types.object_wrapper.__delattr__(self, name)  # type: ignore[call-arg]

    def list_members(self: Any) -> list[str]:
        return [*object.__dir__(self), *(self.Keys if is_expando else self.GetDynamicMemberNames())]

    return {"__getattr__": get_member, "__setattr__": set_member, "__delattr__": delete_member, "__dir__": list_members}
