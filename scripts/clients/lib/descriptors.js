// Flattens protobuf definitions into facts that can be compared one by one.
// descriptors.go prints Ferry's in the same form.
const protobuf = require('protobufjs');

/** @typedef {Record<string, string>} Facts the shape of each thing, by full name */

/** @param {protobuf.ReflectionObject} thing */
const nameOf = (thing) => thing.fullName.slice(1);

/** @param {protobuf.Field} field */
function describeField(field) {
  const type = field.resolvedType ? nameOf(field.resolvedType) : field.type;
  if (field instanceof protobuf.MapField) return `${field.id} map<${field.keyType},${type}>`;
  if (field.repeated) return `${field.id} repeated ${type}`;
  if (field.options?.proto3_optional) return `${field.id} optional ${type}`;
  return field.partOf ? `${field.id} ${type} in ${field.partOf.name}` : `${field.id} ${type}`;
}

/** @param {protobuf.Method} method */
function describeMethod(method) {
  const [request, response] = [method.resolvedRequestType, method.resolvedResponseType].map((type) => type && nameOf(type));
  return `${method.requestStream ? 'stream ' : ''}${request} -> ${method.responseStream ? 'stream ' : ''}${response}`;
}

/**
 * @param {string[]} sources the text of .proto files
 * @returns {Facts}
 */
function factsOf(sources) {
  const root = new protobuf.Root();
  for (const known of ['duration', 'timestamp']) root.addJSON(protobuf.common.get(`google/protobuf/${known}.proto`)?.nested ?? {});
  for (const source of sources) protobuf.parse(source, root, { keepCase: true });
  root.resolveAll();

  /** @type {Facts} */
  const facts = {};
  /** @param {protobuf.ReflectionObject} thing */
  const visit = (thing) => {
    const name = nameOf(thing);
    if (name === 'google') return;
    if (thing instanceof protobuf.Enum) {
      facts[name] = 'enum';
      for (const [value, number] of Object.entries(thing.values)) facts[`${name}.${value}`] = String(number);
    } else if (thing instanceof protobuf.Type) {
      facts[name] = 'message';
      for (const field of thing.fieldsArray) facts[nameOf(field)] = describeField(field);
    } else if (thing instanceof protobuf.Service) {
      facts[name] = 'service';
      for (const method of thing.methodsArray) facts[nameOf(method)] = describeMethod(method);
    }
    /** @type {Partial<protobuf.Namespace>} */ (thing).nestedArray?.forEach(visit);
  };
  visit(root);
  return facts;
}

/**
 * Returns a sorted list of the definitions that differ.
 * @param {Facts} ours
 * @param {Facts} theirs
 */
function differences(ours, theirs) {
  return Object.keys({ ...ours, ...theirs })
    .filter((name) => ours[name] !== theirs[name])
    .map((name) => `${name}: ours ${ours[name] ?? 'absent'}, theirs ${theirs[name] ?? 'absent'}`.replaceAll('apache.rocketmq.v2.', ''))
    .sort();
}

module.exports = { differences, factsOf };
