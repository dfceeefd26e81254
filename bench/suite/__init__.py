"""The parts of `python -m bench`: the features, their input files, and the process that times one."""
