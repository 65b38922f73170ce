"""FastAPI with onnxruntime: an async route and one inference thread. It logs nothing and gives no reasons."""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI
from fields import ScoreRequest, ScoreResponse, build_response, encode_application

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(os.environ["ONNX_MODEL"], options, providers=["CPUExecutionProvider"])
app = FastAPI()


@app.post("/score")
async def score(request: ScoreRequest) -> ScoreResponse:
    inputs = {"X": np.array([encode_application(vars(request.application))], dtype=np.float32)}
    return build_response(float(session.run(["probabilities"], inputs)[0][0, 1]))
