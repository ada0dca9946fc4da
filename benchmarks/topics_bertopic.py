"""Run BERTopic's defaults for topics.py: topics_bertopic.py FILE.npz...

It needs its own interpreter, with `bertopic` installed. It prints one JSON line for each file.
"""

import json
import sys
import time

import numpy as np
from bertopic import BERTopic

datasets = [np.load(path) for path in sys.argv[1:]]
# The first fit compiles UMAP, which is not counted.
BERTopic().fit_transform(datasets[0]["texts"][:500].tolist(), datasets[0]["vectors"][:500])
for dataset in datasets:
    start_time = time.process_time()
    clusters, _ = BERTopic().fit_transform(dataset["texts"].tolist(), dataset["vectors"])
    print(json.dumps({"seconds": time.process_time() - start_time, "clusters": clusters}))
