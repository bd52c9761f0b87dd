// aedes on a loopback port: node broker.mjs PORT [DENIED]
// It hangs up on a client that publishes on a topic with the level DENIED.
import { createServer } from "node:net";
import { Aedes } from "aedes";

const [port, denied] = process.argv.slice(2);
const broker = await Aedes.createBroker({
  authorizePublish: (_, { topic }, done) =>
    done(topic.split("/").includes(denied) ? new Error("denied") : null),
});
broker.on("clientError", (client, error) => console.log(client.id, error.message));
createServer({ noDelay: true }, broker.handle).listen(Number(port), "127.0.0.1");
