"""POST /score as raw bytes, for tests that control framing and segmentation."""

import json
import re


def build_score_request(key, application, *headers, **envelope):
    body = json.dumps({"application": application, **envelope})
    lines = [
        "POST /score HTTP/1.1",
        "Host: x",
        f"Authorization: Bearer {key}",
        f"Content-Length: {len(body)}",
    ]
    return "\r\n".join([*lines, *headers, "", body]).encode()


def encode_chunked(request):
    head, _, body = request.partition(b"\r\n\r\n")
    head = re.sub(rb"Content-Length: \d+", b"Transfer-Encoding: chunked", head)
    return b"%b\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (head, len(body), body)
