from mmhyperface import *  # noqa: F403
