// Prints the body at each URL. A Node that knows NODE_USE_ENV_PROXY needs only fetch. An older one is told of the proxy by hand.
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import tls from "node:tls";

async function getByHand(url) {
  const proxy = new URL(url.protocol === "https:" ? process.env.HTTPS_PROXY : process.env.HTTP_PROXY);
  let options = { host: proxy.hostname, port: proxy.port, path: url.href };
  if (url.protocol === "https:") {
    const [, socket] = await once(http.request({ ...options, method: "CONNECT", path: `${url.hostname}:443` }).end(), "connect");
    options = { path: url.pathname, createConnection: () => tls.connect({ socket, servername: url.hostname }) };
  }
  const [response] = await once(http.get({ ...options, headers: { host: url.host, connection: "close" } }), "response");
  return text(response);
}

for (const url of process.argv.slice(2)) {
  const followsVariables = process.allowedNodeEnvironmentFlags.has("--use-env-proxy");
  process.stdout.write(followsVariables ? await (await fetch(url)).text() : await getByHand(new URL(url)));
}
