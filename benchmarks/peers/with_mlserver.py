"""An MLServer runtime for a plain-array linear model. It logs nothing and gives no reasons."""

import numpy as np
from fields import FIELDS
from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

WEIGHTS = np.array(FIELDS["weights"])


class Linear(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        rows = np.array(payload.inputs[0].data.root).reshape(-1, len(WEIGHTS))
        pd = 1 / (1 + np.exp(-(rows @ WEIGHTS + FIELDS["intercept"])))
        output = ResponseOutput(name="pd", shape=[len(pd), 1], datatype="FP64", data=pd.tolist())
        return InferenceResponse(model_name=self.name, outputs=[output])
