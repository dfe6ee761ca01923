"""The usual way to offer Python over HTTP: a kernel for each request, through jupyter_client."""

from fastapi import FastAPI
from jupyter_client.manager import start_new_async_kernel

app = FastAPI()


@app.post("/execute")
async def execute(request: dict):
    results = []

    def collect(message):
        if message["msg_type"] == "execute_result":
            results.append(message["content"]["data"]["text/plain"])

    manager, client = await start_new_async_kernel(kernel_name="python3")
    try:
        await client.execute_interactive(request["code"], output_hook=collect, timeout=30)
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)
    return {"output": "".join(results)}
