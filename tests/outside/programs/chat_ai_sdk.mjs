// An agent of the AI SDK that answers each line of its input: chat_ai_sdk.mjs URL MODEL API STYLE
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";

const [baseURL, name, api, style] = process.argv.slice(2);
const settings = { baseURL, apiKey: "made-up" };
const model = api === "messages" ? createAnthropic(settings)(name) : createOpenAI(settings)[api](name);
const read_note = tool({
  description: "Read a note.",
  inputSchema: jsonSchema({ type: "object", properties: { path: { type: "string" } }, required: ["path"] }),
  strict: false,
  execute: ({ path }) => readFile(path, "utf8"),
});

globalThis.AI_SDK_LOG_WARNINGS = false;
const messages = [];
const request = { model, system: "Be brief.", tools: { read_note }, stopWhen: stepCountIs(5), maxRetries: 0 };
for await (const content of createInterface({ input: process.stdin })) {
  messages.push({ role: "user", content });
  const result = await (style === "streamed" ? streamText : generateText)({ ...request, messages });
  messages.push(...(await result.response).messages);
  console.log(JSON.stringify(await result.text));
}
