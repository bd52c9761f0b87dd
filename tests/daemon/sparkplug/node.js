// An edge node made of Eclipse's client. Each line of standard input is a JSON array: the name of
// one of the client's methods, and its arguments. A request for a rebirth repeats the births.
const client = require("sparkplug-client").newClient({
  serverUrl: process.argv[2],
  username: "",
  password: "",
  groupId: "north",
  edgeNode: "edge",
  clientId: "edge",
  keepalive: 600,
});
const births = [];
const call = (line) => {
  const [method, ...parameters] = JSON.parse(line);
  client[method](...parameters);
};

client.on("ncmd", ({ metrics }) => {
  if (metrics.some(({ name, value }) => name === "Node Control/Rebirth" && value === true)) {
    births.forEach(call);
  }
});
client.once("birth", () => {
  require("readline")
    .createInterface({ input: process.stdin })
    .on("line", (line) => {
      if (line.includes("Birth")) births.push(line);
      call(line);
    });
});
