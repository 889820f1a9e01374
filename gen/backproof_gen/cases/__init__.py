"""The case scripts. The recorder calls `cases()` in every module here that has one."""
