"""The Win32 error codes that CoreLib expects from its VM's wait and environment functions."""


class Win32Error:
    """Error codes that are passed in `errno`. 0 is success."""

    NOT_FOUND = 2
    ACCESS_DENIED = 5
    INVALID_HANDLE = 6
    INVALID_PARAMETER = 87
    OPEN_FAILED = 110
    INVALID_NAME = 123
    ALREADY_EXISTS = 183
    ENVVAR_NOT_FOUND = 203
    NAME_TOO_LONG = 206
    NOT_OWNER = 288
    TOO_MANY_POSTS = 298
