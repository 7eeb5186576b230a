"""Host control: manager callbacks, thread aborts, access checks and domain shutdown."""
