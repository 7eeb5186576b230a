"""The eleven managers through which a host controls a domain. Each module has a protocol and any built-in managers.

`Domain(host=...)` accepts any object that has some of the managers as attributes.
"""
