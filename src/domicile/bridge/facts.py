"""Re-exports `Overload` and `Parameter` as part of the stored format.

Released pickles of a method with selected overloads refer to these classes through this module.
"""

from domicile.bridge.type_metadata import Overload, Parameter

__all__ = ["Overload", "Parameter"]
