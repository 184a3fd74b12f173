// Streams a turn that is held, and its approval, through each provider and each value of X-Toolbridge-Show.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { streamText } from "ai";

async function stream(request) {
  const result = streamText({ ...request, maxOutputTokens: 1000, maxRetries: 0 });
  const parts = [];
  for await (const part of result.fullStream) {
    if (part.type === "error" || part.invalid) throw part.error;
    parts.push(part);
  }
  request.messages.push(...(await result.response).messages);
  return { parts, text: await result.text, reasoning: await result.reasoningText };
}

const ended = {};
for (const show of ["none", "reasoning", "native"]) {
  const settings = { baseURL: `${process.argv[2]}/v1`, apiKey: "made-up", headers: { "X-Toolbridge-Show": show } };
  const openai = createOpenAI(settings);
  const models = {
    chat: openai.chat("m"),
    compatible: createOpenAICompatible({ ...settings, name: "bridge" })("m"),
    messages: createAnthropic(settings)("m"),
    responses: openai.responses("m"),
  };
  for (const [api, model] of Object.entries(models)) {
    const name = `${api} ${show}`;
    const request = { model, system: name, messages: [{ role: "user", content: "Delete a." }] };
    const held = await stream(request);
    const asked = held.parts.filter((part) => part.type === "tool-approval-request");
    const approvals = asked.map(({ approvalId }) => ({
      type: "tool-approval-response",
      approvalId,
      approved: true,
      providerExecuted: true,
    }));
    request.messages.push(
      asked.length ? { role: "tool", content: approvals } : { role: "user", content: held.text.match(/approve \w+/)[0] },
    );
    ended[name] = { reasoning: held.reasoning, approvals: asked.length, answer: (await stream(request)).text };
  }
}
console.log(JSON.stringify(ended));
