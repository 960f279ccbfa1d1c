"""How well a model that sees agrees with CUB's labels, on the 200 questions that the experiments put to a judge.

    python benchmarks/judge.py FOLDER MODEL [--endpoint URL] [--strict]

FOLDER holds cub50/ with its concepts.csv and labels.csv. Without an endpoint, MODEL is a SmolVLM from the Hugging Face
hub. It is then served on this machine, and held to the judge's schema as a server with structured output would do.
"""

import argparse
import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache

import concept_xai as cx
from concept_xai.language.judging import try_judge
from concept_xai.papers.datasets import load_set


class SmolVLM:
    """Fills in a JSON object field by field, always with the likeliest token that the schema allows."""

    def __init__(self, name: str) -> None:
        self.processor: Any = AutoProcessor.from_pretrained(name, do_image_splitting=False)
        self.model: Any = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32).eval()

    def tokens(self, text: str) -> list[int]:
        return list(self.processor.tokenizer.encode(text, add_special_tokens=False))

    @torch.inference_mode()
    def answer(self, picture: Image.Image, prompt: str, fields: dict[str, Any]) -> dict[str, str]:
        cache = DynamicCache()

        def logits_after(tokens: list[int]) -> Any:
            return self.model(input_ids=torch.tensor([tokens]), past_key_values=cache).logits[0, -1]

        message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
        text = self.processor.apply_chat_template([message], add_generation_prompt=True)
        self.model(**self.processor(text=text, images=[picture], return_tensors="pt"), past_key_values=cache)
        answer: dict[str, str] = {}
        unread = " {"
        for key, schema in fields.items():
            logits = logits_after(self.tokens(f'{unread}"{key}": "'))
            if "enum" in schema:
                answer[key] = max(schema["enum"], key=lambda word: logits[self.tokens(word)[0]])
                unread = f'{answer[key]}", '
                continue
            written: list[int] = []
            while len(written) < 40 and not {'"', "<"} & set(self.processor.decode([int(logits.argmax())])):
                written.append(int(logits.argmax()))
                logits = logits_after(written[-1:])
            answer[key] = self.processor.decode(written)
            unread = '", '
        return answer


def serve(name: str) -> str:
    """Start a chat completions server for the model `name`, and return its endpoint."""
    model = SmolVLM(name)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            image, text = body["messages"][0]["content"]
            picture = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].partition(",")[2])))
            answer = model.answer(picture, text["text"], body["response_format"]["json_schema"]["schema"]["properties"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": json.dumps(answer)}}]}).encode())

        def log_message(self, format: str, *args: object) -> None:
            """The progress bar already counts the requests."""

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("--endpoint", help="an OpenAI-compatible server that has the model")
    parser.add_argument("--strict", action="store_true", help="a partial match is a no")
    arguments = parser.parse_args()
    chat = cx.Chat(arguments.endpoint or serve(arguments.model), arguments.model, concurrency=1)
    judge = cx.Judge(chat, subject="bird", strict=arguments.strict)
    trial = try_judge(judge, load_set("cub50-attributes", arguments.folder))
    print(f"Of {trial.questions} questions, it agrees on {trial.agreement:.1f}%, where chance is 50%.")
    print(f"It says yes to {trial.yes:.1f}%, and leaves {trial.unanswered:.1f}% unanswered.")


if __name__ == "__main__":
    main()
