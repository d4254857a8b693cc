"""A user's script for the OpenHands SDK, run by the SDK's own Python."""

import os
import sys
from pathlib import Path

from openhands.sdk import LLM, Agent, Conversation, Tool
from openhands.tools.terminal import TerminalTool

prompt, folder = sys.argv[1:]
model = LLM(model="openai/scripted", base_url=os.environ["MODEL_URL"], api_key="-", stream=True)
terminal = Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})
conversation = Conversation(
    agent=Agent(llm=model, tools=[terminal]),
    workspace=Path.cwd(),
    persistence_dir=folder,
    stuck_detection=False,  # or it ends a loop before turnwatch can
    token_callbacks=[lambda chunk: None],  # without one it does not stream
    visualizer=None,
)
conversation.send_message(prompt)
conversation.run()
conversation.close()
