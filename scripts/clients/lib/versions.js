// The versions of the clients that Maven fetches. The others are in their lock files.
module.exports = {
  java: '5.2.2',
  /** Spring's starter brings the same one. */
  oldJava: process.env.OLD_JAVA || '5.0.7',
  /** Polls with a new attempt id after a broken connection. */
  newAttemptIdJava: '5.0.8',
  starter: process.env.SPRING_STARTER || '2.3.1',
};
