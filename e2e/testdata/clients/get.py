"""Prints the body at each URL, with Python's default HTTP client."""

import sys
import urllib.request

for url in sys.argv[1:]:
    with urllib.request.urlopen(url) as response:
        sys.stdout.buffer.write(response.read())
