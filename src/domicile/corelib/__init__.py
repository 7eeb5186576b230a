"""The VM services that System.Private.CoreLib calls, by area. Each implementation is registered under CoreLib's
name.
"""
