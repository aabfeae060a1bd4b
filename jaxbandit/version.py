__version__ = "0.3.0"
FORMAT_VERSION = 2  # of results and their files
