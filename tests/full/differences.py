"""Why a test may end differently in a jail: a pattern for its name, and one for what it says."""

EXPLAINED = {
    "There are only Unix, TCP, UDP and routing sockets.": [("", "Address family not supported")],
    "The test's clean-up unlinks along sys.path, and expects ENOENT or EACCES but not EROFS.": [
        ("test_import|test_runpy", r"Read-only file system: '\S+\.pyc'"),
    ],
    "No file may be larger than the memory limit.": [
        ("LargeMmapTests|test_large_file_support", "largefile support|5GB large file"),
        ("test_fsize_ismax", "-1 != 4294967296"),
    ],
    "A jail has one uid and one gid, so any other is invalid rather than forbidden.": [
        ("test_chown_without_permission", "Invalid argument"),
        (r"POSIXProcessTestCase\.test_(user|group)$", "^$"),
    ],
    "The system call is refused on purpose.": [
        ("test_splice", "Function not implemented"),
        ("test_fcntl_64_bit", "Operation not permitted"),  # F_NOTIFY
    ],
}
