import os
import time


def now():
    return int(os.environ.get("JOBS_NOW") or time.time())
