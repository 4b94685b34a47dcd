<!-- Maven only fetches the jars. The scripts call javac. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ferry</groupId>
  <artifactId>spring-tests</artifactId>
  <version>0</version>

  <properties>
    <!-- install.sh sets this, from lib/versions.js. -->
    <client.version>2.3.1</client.version>
  </properties>

  <dependencies>
    <!-- This brings Spring Boot and the Java client, at the versions that it was made for. -->
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-v5-client-spring-boot-starter</artifactId>
      <version>${client.version}</version>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.11.0</version>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
      </plugin>
    </plugins>
  </build>
</project>
