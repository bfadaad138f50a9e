// Serves the tests of a promptfoo config. promptfoo is loaded once, and each rollout evaluates one test.
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");
const readline = require("node:readline");
const { pathToFileURL } = require("node:url");

const settings = JSON.parse(process.argv.pop());
const home = process.cwd();
const configPath = path.resolve(settings.paths[0]);
const ERROR = 2; // the `failureReason` of a test that could not be run or graded

// What the suite prints must not pass for a reply.
const write = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr);

// Beside the copy's files, so that it goes when they do, however this process ends.
const scratch = fs.mkdtempSync(path.join(home, ".promptfoo-"));
for (const name of ["TELEMETRY", "UPDATE", "SHARING", "DEBUG_LOG", "ERROR_LOG", "ADAPTIVE_SCHEDULER"]) {
  process.env[`PROMPTFOO_DISABLE_${name}`] = "1";
}
// Hooks need a database of results. This one keeps rollouts out of the user's own history.
process.env.PROMPTFOO_CONFIG_DIR = scratch;
process.env.PROMPTFOO_CACHE_ENABLED = "false"; // A cached reply is no fresh rollout.
if (fs.existsSync(".env")) process.loadEnvFile?.(".env");
process.env.PROMPTFOO_PYTHON ??= settings.python;
// With telemetry off, promptfoo still reports that it is off, once for each process.
const realFetch = globalThis.fetch;
globalThis.fetch = (url, options) =>
  /^https:\/\/[ar]\.promptfoo\.app\//.test(url.url ?? url) ? Promise.resolve(new Response("{}")) : realFetch(url, options);

const listed = (value) => [value ?? []].flat();
const sorted = (_, value) =>
  value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
const digest = (value) => createHash("sha256").update(JSON.stringify(value, sorted)).digest("hex").slice(0, 10);
const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? ""));
const fromPromptfoo = createRequire(path.join(settings.package, "package.json"));
const load = (name) => import(pathToFileURL(fromPromptfoo.resolve(name)));

async function readFile(file) {
  if (/\.[cm]?[jt]s$/.test(file)) return (await import(pathToFileURL(file))).default;
  const yaml = fromPromptfoo("js-yaml");
  const schema = yaml.CORE_SCHEMA.withTags?.(yaml.mergeTag) ?? yaml.DEFAULT_SCHEMA;
  return yaml.load(fs.readFileSync(file, "utf8"), { schema });
}

async function readConfig() {
  const config = await readFile(configPath);
  if (JSON.stringify(config).includes('"$ref"')) {
    const parser = await load("@apidevtools/json-schema-ref-parser");
    const excludedPathMatcher = (at) => /\/(tools|functions|response_format)\//.test(at); // These have their own.
    await parser.default.dereference(config, { dereference: { excludedPathMatcher } });
  }
  let providers = listed(config.providers ?? config.targets);
  if (settings.model) {
    const own = providers.filter((each) => [each, each.id, each.label].includes(settings.model));
    providers = own.length ? own : [settings.model];
  }
  const quiet = { outputPath: undefined, sharing: false, writeLatestResults: true };
  return { ...config, ...quiet, providers, prompts: listed(config.prompts ?? "{{prompt}}"), basePath: process.cwd() };
}

// An extension's beforeAll hook sees the suite as promptfoo has read it, and chooses the tests that run.
const hook = path.join(scratch, "choose.cjs");
fs.writeFileSync(hook, 'exports.choose = (name, context) => (name === "beforeAll" ? globalThis.choose(context) : undefined);');

async function evaluate(promptfoo, config, tests = []) {
  let seen;
  globalThis.choose = ({ suite }) => {
    seen = { ...suite };
    return { suite: Object.assign(suite, { tests, scenarios: [] }) };
  };
  const extensions = [...listed(config.extensions), `file://${hook}:choose`];
  const options = { ...config.evaluateOptions, cache: false, repeat: 1, maxConcurrency: 1, showProgressBar: false };
  const record = await promptfoo.evaluate({ ...config, extensions }, options);
  return { seen, rows: await record.getResults() };
}

async function allTests(promptfoo, config) {
  const read = async (item) => (typeof item === "string" ? readFile(path.resolve(item.replace("file://", ""))) : item);
  const tests = async (own) => (await evaluate(promptfoo, { ...config, tests: own, scenarios: [] })).seen;
  const suite = await tests(config.tests ?? []);
  const found = [...listed(suite.tests)];
  const scenarios = (await Promise.all(listed(config.scenarios).map(read))).flat();
  for (const scenario of scenarios) {
    const own = (await tests(scenario.tests ?? [{ vars: {} }])).tests;
    for (const data of (await Promise.all(listed(scenario.config).map(read))).flat()) {
      for (const test of own) {
        const merged = (key) => ({ ...data[key], ...test[key] });
        const metadata = { conversationId: digest(data.vars ?? {}), ...merged("metadata") };
        const assert = [...listed(data.assert), ...listed(test.assert)];
        found.push({ ...data, ...test, vars: merged("vars"), options: merged("options"), assert, metadata });
      }
    }
  }
  return { ...suite, tests: found.flatMap((test) => expanded(test, suite.defaultTest)) };
}

// A variable that lists several texts stands for one test each.
function expanded(test, defaults) {
  if (test.options?.disableVarExpansion ?? defaults?.options?.disableVarExpansion) return [test];
  if (/^(1|true)$/.test(process.env.PROMPTFOO_DISABLE_VAR_EXPANSION)) return [test];
  const lists = Object.entries(test.vars ?? {}).filter(([, value]) => Array.isArray(value) && typeof value[0] === "string");
  const vary = (tests, [name, values]) =>
    tests.flatMap((each) => values.map((value) => ({ ...each, vars: { ...each.vars, [name]: value } })));
  return lists.reduce(vary, [test]);
}

// Tests that build on each other's replies are one case, and run in order.
function casesOf(suite) {
  const isChat = suite.prompts.some((prompt) => /\b_conversation\b/.test(prompt.raw));
  const chains = new Map();
  let key;
  suite.tests.forEach((test, at) => {
    key = isChat ? test.metadata?.conversationId : suite.tests[at - 1]?.options?.storeOutputAs ? key : at;
    chains.set(key, [...(chains.get(key) ?? []), test]);
  });
  const found = [...chains.values()].map((tests) => {
    const asked = tests.map(({ vars = {}, description }) => {
      const values = Object.values(vars);
      return values.length > 1 ? vars : (values[0] ?? description ?? "");
    });
    const checks = tests.flatMap((test) => listed(test.assert)).map(({ type, value }) => ({ type, value: String(value) }));
    const wanted = listed(tests.at(-1).assert).filter(({ type }) => /^(equals|i?contains)$/.test(type));
    const expected = wanted.length > 1 ? wanted.map(({ value }) => value) : wanted[0]?.value;
    return { tests, input: asked.length > 1 ? asked : asked[0], expected, order: digest(checks) };
  });
  const cases = new Map();
  for (const each of found.sort((a, b) => a.order.localeCompare(b.order))) {
    let id = digest(each.input);
    for (let count = 2; cases.has(id); count++) id = `${digest(each.input)}#${count}`;
    cases.set(id, each);
  }
  return cases;
}

// The files that hold tests, assertions or hooks, and those that they name in turn.
function filesOf(config, suite) {
  const found = new Set();
  const visit = (value, folder, isPath) => {
    if (typeof value === "string" && (isPath || value.startsWith("file://"))) {
      const name = value.replace("file://", "").replace(/(\.\w+)[:#][^/]*$/, "$1");
      const files = name.includes("*") ? fromPromptfoo("glob").globSync(name, { cwd: folder }) : [name];
      for (const file of files.map((each) => path.resolve(folder, each))) {
        if (found.has(file) || !fs.existsSync(file) || !fs.statSync(file).isFile()) continue;
        found.add(file);
        for (const [inner] of fs.readFileSync(file, "utf8").matchAll(/file:\/\/[^\s"',\]}]+/g)) {
          if (/\.(ya?ml|jsonl?|csv)$/.test(file)) visit(inner, path.dirname(file));
        }
      }
    } else if (Array.isArray(value)) value.forEach((item) => visit(item, folder, isPath));
    else if (value?.constructor === Object) Object.values(value).forEach((item) => visit(item, folder));
  };
  visit([config.tests, config.defaultTest, config.scenarios, config.extensions], process.cwd(), true);
  visit([suite.tests.map((test) => test.assert), config.assertionTemplates], process.cwd());
  // A file that fills a variable of every test may well be the system prompt.
  const [first = [], ...rest] = suite.tests.map((test) => Object.values({ ...suite.defaultTest?.vars, ...test.vars }));
  for (const value of first.filter((each) => rest.every((values) => values.includes(each)))) {
    found.delete(path.resolve(asText(value).replace("file://", "")));
  }
  return [...found].map((file) => path.relative(home, file));
}

function messagesOf({ prompt, response }) {
  if (Array.isArray(response?.metadata?.messages)) return response.metadata.messages;
  let messages = [{ role: "user", content: asText(response?.prompt ?? prompt.raw) }];
  try {
    const chat = JSON.parse(messages[0].content);
    if (chat.length && chat.every((message) => message.role)) messages = chat;
  } catch {} // It is plain text.
  listed(response?.metadata?.toolCalls).forEach((call, at) => {
    const id = call.id ?? `call_${at}`;
    const called = call.function ?? { name: call.name, arguments: asText(call.input ?? call.arguments ?? {}) };
    messages.push({ role: "assistant", tool_calls: [{ id, type: "function", function: called }] });
    const content = asText(call.error ?? call.output ?? call.result);
    messages.push({ role: "tool", tool_call_id: id, content, is_error: Boolean(call.is_error ?? call.error) });
  });
  const output = response?.output;
  if (output?.tool_calls) return [...messages, { ...output, role: "assistant" }];
  if (Array.isArray(output) && output[0]?.function) return [...messages, { role: "assistant", tool_calls: output }];
  return output == null ? messages : [...messages, { role: "assistant", content: asText(output) }];
}

function checksOf(result) {
  const inner = listed(result?.componentResults);
  return inner.length ? inner.flatMap(checksOf) : listed(result);
}

// A test that passes scores 1, whatever its threshold. One that fails keeps its partial score.
const scoreOf = (row) => (row.success ? 1 : Math.min(Math.max(row.score || 0, 0), 0.99));

function resultOf(rows) {
  if (!rows.length) return { error: "promptfoo ran this test with no prompt and provider" };
  const checks = rows.flatMap((row) => checksOf(row.gradingResult));
  const crashed = rows.filter((row) => row.failureReason === ERROR);
  const cause = (row) => asText(row.error).split(/\n\s+at /)[0].trim();
  const ungraded = checks.find((check) => check.metadata?.graderError)?.reason;
  const unscored = crashed.filter((row) => row.response?.output != null).map(cause)[0];
  if (ungraded ?? unscored) return { error: `an assertion could not be checked: ${ungraded ?? unscored}` };
  const failed = rows.filter((row) => !row.success).flatMap((row) => checksOf(row.gradingResult));
  const reasons = [...crashed.map(cause), ...failed.filter((check) => !check.pass).map((check) => check.reason)];
  const worst = rows.reduce((low, row) => (scoreOf(row) <= scoreOf(low) ? row : low));
  const total = (measure) => rows.reduce((sum, row) => sum + (measure(row) ?? 0), 0);
  const tokens = (side) => total((row) => row.response?.tokenUsage?.[side]) || undefined;
  const judged = failed.filter((check) => /^API (call )?error/.test(check.reason)).map((check) => check.reason);
  return {
    output: worst.response?.output ?? "",
    messages: messagesOf(worst),
    tools: worst.provider?.config?.tools ?? worst.prompt?.config?.tools,
    score: total(scoreOf) / rows.length,
    feedback: [...new Set(reasons.map((reason) => asText(reason).replace(/\s+/g, " ")))].join("\n").slice(0, 4000),
    raised: [...crashed.map(cause), ...judged].join("\n"),
    usage: { input_tokens: tokens("prompt"), output_tokens: tokens("completion") },
    cost_usd: total((row) => row.cost) || undefined,
  };
}

async function start() {
  const { exports } = fromPromptfoo("./package.json");
  const entry = exports["."].import;
  const promptfoo = await load(entry.default ?? entry);
  process.chdir(path.dirname(configPath));
  const config = await readConfig();
  const suite = await allTests(promptfoo, config);
  const cases = casesOf(suite);
  return async (request) => {
    if (request.list) {
      const rows = [...cases].map(([id, { input, expected }]) => ({ id, input, expected }));
      return { output: { cases: rows, files: filesOf(config, suite) } };
    }
    if (!cases.has(request.case_id)) {
      const advice = "Its variables must be the same each time that the suite loads";
      return { error: `the suite no longer has the test ${request.case_id}. ${advice}` };
    }
    // promptfoo adds the default assertions to the very test that it is given.
    const tests = cases.get(request.case_id).tests.map((test) => ({ ...test, assert: [...listed(test.assert)] }));
    return resultOf((await evaluate(promptfoo, { ...config, tests: [], scenarios: [] }, tests)).rows);
  };
}

(async () => {
  let serve;
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    let reply;
    try {
      serve ??= await start();
      reply = await serve(request);
    } catch (error) {
      const message = `the suite does not load: ${error.message ?? error}`.replaceAll(`${home}/`, "");
      reply = request.list ? { error: message } : { output: "", score: 0, feedback: message, raised: message };
    }
    write(`${JSON.stringify(reply)}\n`);
  }
  process.exit();
})();
