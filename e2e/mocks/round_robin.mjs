// A proxy that sends each request to the next front. Usage: round_robin.mjs URL...
import http from "node:http";

const fronts = process.argv.slice(2);
let turn = 0;

const proxy = http.createServer((request, response) => {
  const { method, headers, url } = request;
  const onward = http.request(fronts[turn++ % fronts.length] + url, { method, headers, agent: false });
  onward.on("response", (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  request.pipe(onward);
});
proxy.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${proxy.address().port}/mcp`));
