"""Why a test may end differently in a jail: patterns for its name, and for what it says."""

EXPLAINED = {}
