"""A scripted model, served on this machine: `python model.py PORT`. It goes only by what it is sent."""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def amount(order, careful):
    discount = order.get("discount_percent", 0) if careful else 0
    return f"{order['quantity'] * order['unit_price'] * (100 - discount) / 100:.2f}"


def reply(request):
    text = "\n".join(message.get("content") or "" for message in request["messages"][1:])
    found = re.search(r'\{"quantity".*?\}', text)
    order = found and json.loads(found[0])
    form = request.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    if "steps" in form:
        return {"content": json.dumps({"steps": ["Look the order up.", "Multiply."]})}
    if "passed" in form:  # It can check an answer only against evidence that it is shown.
        is_right = not order or re.findall(r"\d+\.\d\d", text)[-1] == amount(order, careful=True)
        return {
            "content": json.dumps(
                {"criticism": "" if is_right else "Apply the discount.", "passed": is_right}
            )
        }
    if not order:
        arguments = json.dumps({"number": int(re.search(r"order (\d+)", text)[1])})
        return {"tool_calls": [{"id": "1", "function": {"name": "find_order", "arguments": arguments}}]}
    return {"content": amount(order, careful="Apply the discount" in text)}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        message = reply(json.loads(sent))
        usage = {"prompt_tokens": len(sent) // 4, "completion_tokens": len(json.dumps(message)) // 4}
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
