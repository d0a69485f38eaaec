"""Time MLServer's gRPC transform of a .npy file, with the message encoded beforehand."""

import json
import sys
import timeit

import grpc
import numpy as np
from mlserver.grpc.dataplane_pb2 import ModelInferRequest, ModelInferResponse

address, model_id, path, repeats = sys.argv[1:]
rows = np.load(path)
tensor = {"name": "rows", "datatype": "FP64", "shape": rows.shape}
message = ModelInferRequest(
    model_name=model_id, inputs=[tensor], raw_input_contents=[rows.tobytes()]
).SerializeToString()

options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
with grpc.insecure_channel(address, options) as channel:
    infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
    reply = ModelInferResponse.FromString(infer(message))
    seconds = timeit.repeat(lambda: infer(message), number=1, repeat=int(repeats))
scores = np.frombuffer(reply.raw_output_contents[0]).reshape(reply.outputs[0].shape)
print(json.dumps({"seconds": seconds, "scores": scores.tolist()}))
