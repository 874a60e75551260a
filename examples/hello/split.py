import json
import os
from pathlib import Path

payload = json.loads(Path(os.environ["SHOAL_PAYLOAD_FILE"]).read_bytes())
print("shoal:result", json.dumps(payload["text"].split()))
