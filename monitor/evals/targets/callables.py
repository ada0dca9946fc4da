"""Loading and calling a Python target. This module runs in the host and worker processes."""

import asyncio
import dataclasses
import importlib
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any


def load_target(address: str, search_directories: Sequence[str]) -> Any:
    """Import the function or LangGraph graph at `address`, which is module:name or file.py:name.

    `search_directories` are searched in order, and prepended to `sys.path`. A graph builder is
    compiled.
    """
    module_name, _, attribute_path = address.rpartition(":")
    if module_name.endswith(".py"):
        module_path = _find_module_file(module_name, search_directories)
        module_name = module_path.stem
        search_directories = [str(module_path.parent), *search_directories]
    sys.path[:0] = search_directories
    target: Any = reduce(getattr, attribute_path.split("."), importlib.import_module(module_name))
    if hasattr(target, "add_node") and hasattr(target, "compile"):
        target = target.compile()
    if not (callable(target) or hasattr(target, "ainvoke")):
        raise TypeError(
            f"expected {attribute_path} to be a function or a graph, got {type(target).__name__}"
        )
    return target


def _find_module_file(relative_path: str, search_directories: Sequence[str]) -> Path:
    for directory in search_directories:
        path = Path(directory, relative_path)
        if path.is_file():
            return path
    raise FileNotFoundError(f"{relative_path} not found")


class TargetConversation:
    """One conversation with a target. Its turns share an event loop, as they would in a server."""

    def __init__(self, target: Any, thread_id: str) -> None:
        self._target = target
        self._thread_id = thread_id
        self._runner = asyncio.Runner()
        self._graph_state: dict[str, Any] = {}

    def send_messages(self, messages: list[dict[str, Any]]) -> Any:
        """Run one turn on the conversation so far, and return the target's output."""
        if hasattr(self._target, "ainvoke"):
            return self._run_graph_turn(messages)
        return self._call_function(messages)

    @property
    def _has_checkpointer(self) -> bool:
        return bool(getattr(self._target, "checkpointer", None))

    def _call_function(self, messages: list[dict[str, Any]]) -> Any:
        if "thread_id" in inspect.signature(self._target).parameters:
            output = self._target(messages, thread_id=self._thread_id)
        else:
            output = self._target(messages)
        if isinstance(output, Awaitable | AsyncIterator):
            output = self._runner.run(_resolve_async_output(output))
        return list(output) if isinstance(output, Iterator) else output

    def _run_graph_turn(self, messages: list[dict[str, Any]]) -> Any:
        """Invoke the graph, and return its state with only the new messages."""
        previous_state = self._graph_state
        state = self._invoke_graph(self._build_graph_input(messages))
        if not (isinstance(state, dict) and "messages" in state):
            return state
        self._graph_state = state
        previous_messages = previous_state.get("messages", ())
        previous_ids = {getattr(message, "id", None) for message in previous_messages} - {None}
        new_messages = [
            message
            for message in state["messages"]
            if getattr(message, "id", None) not in previous_ids
        ]
        for interrupt in state.get("__interrupt__", ()):
            new_messages.append({"role": "assistant", "content": interrupt.value})
        return state | {"messages": new_messages}

    def _build_graph_input(self, messages: list[dict[str, Any]]) -> Any:
        state = self._graph_state
        interrupts = state.pop("__interrupt__", None)
        if "messages" not in state:
            return {"messages": messages}
        if not self._has_checkpointer:
            return state | {"messages": [*state["messages"], messages[-1]]}
        if interrupts:
            # LangGraph is not a dependency, but a target that interrupts has imported it.
            return sys.modules["langgraph.types"].Command(resume=messages[-1]["content"])
        return {"messages": messages[-1:]}

    def _invoke_graph(self, graph_input: Any) -> Any:
        config = {"configurable": {"thread_id": self._thread_id}}
        try:
            return self._runner.run(self._target.ainvoke(graph_input, config))
        except NotImplementedError as error:
            is_checkpointer_synchronous = self._has_checkpointer and "async" in str(error).lower()
            if not is_checkpointer_synchronous:
                raise
            return self._target.invoke(graph_input, config)


async def _resolve_async_output(output: Any) -> Any:
    if isinstance(output, Awaitable):
        output = await output
    return [chunk async for chunk in output] if isinstance(output, AsyncIterator) else output


def to_json_compatible(value: Any) -> Any:
    """Convert a framework's object to built-in types. This is a `default` hook for `json.dumps`."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, set | frozenset) else str(value)
