"""Redact a JSON list of texts from stdin with Presidio. Runs in Presidio's own environment."""

import json
import sys
import time

import tldextract
from presidio_analyzer import AnalyzerEngine


def redact_text(analyzer: AnalyzerEngine, text: str, entities: list[str]) -> str:
    parts, position = [], 0
    for result in sorted(analyzer.analyze(text, "en", entities), key=lambda result: result.start):
        if result.end > position:
            parts += [text[position : result.start], f"<{result.entity_type}>"]
            position = result.end
    return "".join([*parts, text[position:]])


def main() -> None:
    texts = json.load(sys.stdin)
    # Use the bundled list of domain suffixes, which tldextract would otherwise download.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    analyzer = AnalyzerEngine()
    all_entities = analyzer.get_supported_entities("en")
    configurations = {
        "Presidio, default": all_entities,
        "Presidio, without dates, URLs and groups": sorted(
            set(all_entities) - {"DATE_TIME", "URL", "NRP", "ORGANIZATION", "IP_ADDRESS"}
        ),
    }
    redact_text(analyzer, "Ann Lee, +1 415 555 2671, ann@example.com", all_entities)
    results = {}
    for name, entities in configurations.items():
        start = time.process_time()
        outputs = [redact_text(analyzer, text, entities) for text in texts]
        results[name] = (outputs, time.process_time() - start)
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()
