import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;
import org.apache.avro.message.*;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.common.utils.Utils;

/** Submits an agenda and prints its events until it ends. Exits with 0 if it succeeded. */
public class Submit {
  private static final Set<String> ENDED = Set.of("succeeded", "failed", "cancelled");

  private final Properties client = new Properties();
  private final Path schemas;
  private final String prefix;

  Submit(Path clientFile, Path schemas, String prefix) throws IOException {
    try (var reader = Files.newBufferedReader(clientFile)) {
      client.load(reader);
    }
    this.schemas = schemas;
    this.prefix = prefix;
  }

  public static void main(String[] args) throws Exception {
    if (args.length != 5) {
      System.err.println("usage: Submit CLIENT.properties SCHEMA_FOLDER PREFIX AGENDA_ID AGENDA.json");
      System.exit(2);
    }
    var shoal = new Submit(Path.of(args[0]), Path.of(args[1]), args[2]);
    System.exit(shoal.run(args[3], Files.readString(Path.of(args[4]))) ? 0 : 1);
  }

  boolean run(String agendaId, String agendaJson) throws Exception {
    // The count in the layout, not the topic's: partitions that were added later are never read.
    int partitions;
    try (var layouts = new Tail("layout", "Layouts", 0)) {
      partitions = ((Long) layouts.next().get("partitions")).intValue();
    }
    int partition = Utils.toPositive(Utils.murmur2(agendaId.getBytes(UTF_8))) % partitions;
    String requestId = UUID.randomUUID().toString();
    System.out.println("partition " + partition);
    submit(partition, agendaId, agendaJson, requestId);

    // The answer follows the events that the command caused, so the first pass only finds the progress id.
    Object progressId;
    try (var events = new Tail("events", "Events", partition)) {
      GenericRecord answer = events.next();
      while (!answer.hasField("request_id") || !answer.get("request_id").toString().equals(requestId)) {
        answer = events.next();
      }
      if ((Long) answer.get("status") >= 400) {
        System.out.println("refused " + answer.get("problems"));
        return false;
      }
      progressId = answer.get("progress_id");
    }
    try (var events = new Tail("events", "Events", partition)) {
      while (true) {
        GenericRecord event = events.next();
        if (!event.hasField("state") || !event.get("progress_id").equals(progressId)) {
          continue;
        }
        String state = event.get("state").toString();
        if (event.getSchema().getName().equals("OperationChanged")) {
          System.out.println((event.get("name") + " " + state + " " + event.get("output_json")).strip());
        } else if (ENDED.contains(state)) {
          System.out.println("agenda " + state);
          return state.equals("succeeded");
        }
      }
    }
  }

  private void submit(int partition, String agendaId, String agendaJson, String requestId) throws Exception {
    Schema batch = schema("Commands");
    Schema union = batch.getField("messages").schema().getElementType();
    var command =
        new GenericRecordBuilder(union.getTypes().get(union.getIndexNamed("shoal.SubmitAgenda")))
            .set("agenda_id", agendaId)
            .set("agenda_json", agendaJson)
            .set("request_id", requestId)
            .build();
    var record = new GenericRecordBuilder(batch).set("messages", List.of(command)).build();
    var value = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), batch).encode(record);
    try (var producer = new KafkaProducer<>(client, new StringSerializer(), new ByteBufferSerializer())) {
      producer.send(new ProducerRecord<>(prefix + ".commands", partition, agendaId, value)).get();
    }
  }

  private Schema schema(String name) throws IOException {
    return new Schema.Parser().parse(schemas.resolve(name + ".avsc").toFile());
  }

  /** One partition's messages from its start, without repeats. */
  private class Tail implements AutoCloseable {
    private final KafkaConsumer<byte[], byte[]> consumer =
        new KafkaConsumer<>(client, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    private final BinaryMessageDecoder<GenericRecord> decoder;
    private final Map<String, long[]> marks = new HashMap<>();
    private final Deque<GenericRecord> unread = new ArrayDeque<>();

    Tail(String topic, String schemaName, int partition) throws IOException {
      decoder = new BinaryMessageDecoder<>(GenericData.get(), schema(schemaName));
      var place = List.of(new TopicPartition(prefix + "." + topic, partition));
      consumer.assign(place);
      consumer.seekToBeginning(place);
    }

    GenericRecord next() throws IOException {
      while (unread.isEmpty()) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          GenericRecord batch = decoder.decode(record.value());
          if (batch.get("stamp") == null || isNew((GenericRecord) batch.get("stamp"))) {
            ((List<?>) batch.get("messages")).forEach(message -> unread.add((GenericRecord) message));
          }
        }
      }
      return unread.remove();
    }

    private boolean isNew(GenericRecord stamp) {
      String source = stamp.get("source") + "/" + stamp.get("partition");
      long[] place = {(Long) stamp.get("epoch"), (Long) stamp.get("offset"), (Long) stamp.get("index")};
      if (Arrays.compare(place, marks.get(source)) <= 0) {
        return false;
      }
      marks.put(source, place);
      return true;
    }

    @Override
    public void close() {
      consumer.close();
    }
  }
}
